import plistlib
from types import SimpleNamespace

import pytest

from desktop.tools.disk import code_pages
from desktop.tools.disk.text_encoding import decode_text_file
from tests.support.documents_fixtures import build_image


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *[("Grüße aus Köln, 東京\n", name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")],
        ("Name,Town\nRenée,Zürich\n", "utf-16-be"),
        ("Le café coûte 3 € à Noël, “déjà” payé.\n", "cp1252"),
        ("Привет, это обычное письмо о погоде.\n", "cp1251"),
        ("名前,住所\n佐藤太郎,東京都に住んでいます\n", "cp932"),
        ("这是一封关于天气的普通邮件，谢谢。\n", "gb18030"),
        ("plain\n" * 100_000 + "é at the very end\n", "utf-8"),
        ("name,amount\nZoë Müller,0.10\nCafé à Noël,0.20\n", "cp1252"),
        ("Name,Price\nTea,£5\n", "cp1252"),
        ("a\x01b\x02", "utf-8"),
        ("start\n\0\0\0\0\0\0end\n", "utf-8"),
        ("Bistro,£££\nCafé,€€€€\n", "cp1252"),
        ('<meta charset="windows-1250">Łódź', "cp1250"),
        ("\x1b[31mred\x1b[0m\n", "utf-8"),
        ("é", "utf-8"),
        ("a,b\n1,2\n\x1a", "utf-8"),
        ("请注意：", "utf-16"),
        ("こんにちは\n", "iso2022_jp"),
        ("", "utf-8"),
    ],
    ids=lambda value: value[:12],
)
def test_decode_and_encode_round_trip(text, encoding):
    decoded = decode_text_file(data := text.encode(encoding))
    assert (decoded.text, decoded.to_bytes()) == (text, data)


@pytest.mark.parametrize(
    ("locale_name", "text", "encoding"),
    [
        ("pl_PL.UTF-8", "name,city\nJan,Łódź\nEwa,Gdańsk\n", "cp1250"),
        ("ru_RU.UTF-8", "да,5\n", "cp1251"),
        ("ja_JP.UTF-8", "5 円\n", "cp932"),
        ("en_GB.UTF-8", "21°C\n" * 500, "cp1252"),
    ],
    ids=lambda value: value[:6],
)
def test_the_locale_selects_the_code_page(monkeypatch, locale_name, text, encoding):
    monkeypatch.setenv("LC_ALL", locale_name)
    decoded = decode_text_file(text.encode(encoding))
    assert (decoded.text, decoded.encoding) == (text, encoding)


@pytest.mark.parametrize(("locale_name", "expected"), [("pl_PL@rg=dezzzz", "cp1250"), ("zh-Hant_TW", "big5hkscs")])
def test_macos_locale_comes_from_system_settings_without_lang(home, monkeypatch, locale_name, expected):
    monkeypatch.setattr(code_pages, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.delenv("LANG")
    assert code_pages.get_locale_code_page() == "cp1252"
    path = home / "Library/Preferences/.GlobalPreferences.plist"
    path.parent.mkdir(parents=True)
    path.write_bytes(plistlib.dumps({"AppleLocale": locale_name}, fmt=plistlib.FMT_BINARY))
    assert code_pages.get_locale_code_page() == expected


def test_a_picture_is_not_text():
    assert decode_text_file(build_image()) is None
