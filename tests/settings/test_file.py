import pytest

from desktop.settings.file import SettingsError, SettingsFile
from desktop.tools.registry import iter_settings_sections


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('model = "a/b"\nfolders = [\n', "line 2"),
        ("\nmodel = a/b\n", "line 2: Invalid value"),
        ('folders = ["C:\\Users\\me"]', "single quotes"),
        ('\n\nfolders = "~/Documents"', "line 3: folders must be a list"),
        ("\nmax_step = 3", "line 2: max_step is not a setting"),
        ('folders = [""]', "line 1: folders cannot hold an empty name"),
        ("max_steps = 0", "line 1: max_steps must be at least 1"),
        (
            '[providers.a]\nkind = "openai"\n[providers."b"]\n\nkind = "openia"',
            "line 5: providers.b.kind must be one of",
        ),
        ('\n[providers.a]\nkind = "openai-compatible"', "line 2: providers.a.base_url must be"),
        (
            '[providers.a]\nkind = "openai"\nheaders = {Authorization = "x"}',
            "line 3: providers.a.headers must not hold",
        ),
    ],
)
def test_an_error_names_its_line_and_the_file_is_not_overwritten(tmp_path, text, expected):
    path = tmp_path / "settings.toml"
    path.write_text(text)
    for operation in (
        SettingsFile(path, iter_settings_sections).load_settings,
        lambda: SettingsFile(path, iter_settings_sections).update_settings({("max_steps",): 9}),
    ):
        with pytest.raises(SettingsError, match=expected):
            operation()
    assert path.read_text() == text


@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_a_change_keeps_the_comments(tmp_path, byte_order_mark, line_ending):
    text = '# Mine\nmax_steps = 5  # enough\n\n[providers.a]  # work\nkind = "openai"\n'
    path = tmp_path / "settings.toml"
    path.write_bytes((byte_order_mark + text.replace("\n", line_ending)).encode())
    settings = SettingsFile(path, iter_settings_sections).update_settings(
        {("max_steps",): 9, ("model",): "a/b", ("providers", "b", "kind"): "anthropic"}
    )
    assert settings.max_steps == 9
    assert settings.model == "a/b"
    assert list(settings.providers) == ["a", "b"]
    assert all(comment in path.read_text() for comment in ("# Mine", "# enough", "# work"))


def test_adding_a_provider_handles_noncontiguous_tables_and_preserves_the_file_mode(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text('[providers.a]\nkind="openai"\n[web]\n[providers.b]\nkind="openai"\n')
    path.chmod(0o600)
    mode = path.stat().st_mode
    changes = {("providers", "c", "kind"): "anthropic", ("providers", "c", "models"): ("m",)}
    added_provider = SettingsFile(path, iter_settings_sections).update_settings(changes).providers["c"]
    assert added_provider.kind == "anthropic"
    assert added_provider.models == ("m",)
    assert path.stat().st_mode == mode


def test_a_change_that_would_move_other_keys_is_not_written(tmp_path):
    text = 'providers.a.kind = "openai"\nmodel = "a/x"\n'
    path = tmp_path / "settings.toml"
    path.write_text(text)
    with pytest.raises(SettingsError, match="Set it there by hand"):
        SettingsFile(path, iter_settings_sections).update_settings(
            {("providers", "a", "headers"): {"X-Title": "Sayso"}}
        )
    assert path.read_text() == text
