"""An account's folders and their special-use roles."""

import base64
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from desktop.tools.mail.imap.syntax import quote_string

# Fallback names for servers without special-use flags. Sayso creates a missing folder with the first name.
FOLDER_NAMES_BY_ROLE = {
    "archive": (
        "Archive", "Archives", "Archiv", "Archivo", "Archivio", "Archief", "Arquivo", "Arquivo Morto", "Arkiv",
        "Arkisto", "Archiwum", "Архив", "Arşiv", "アーカイブ", "存档", "归档",
    ),
    "trash": (
        "Trash", "Deleted Items", "Deleted Messages", "Bin", "Papierkorb", "Gelöschte Elemente", "Gelöschte Objekte",
        "Gelöscht", "Corbeille", "Éléments supprimés", "Papelera", "Elementos eliminados", "Cestino",
        "Posta eliminata", "Prullenbak", "Verwijderde items", "Lixeira", "Itens Excluídos", "Itens Eliminados",
        "Papperskorg", "Borttagna objekt", "Papirkurv", "Slettet post", "Slettede elementer", "Roskakori", "Poistetut",
        "Kosz", "Elementy usunięte", "Koš", "Odstraněná pošta", "Törölt elemek", "Корзина", "Удаленные", "Удалённые",
        "Кошик", "Çöp Kutusu", "Silinmiş Öğeler", "ゴミ箱", "ごみ箱", "削除済みアイテム", "已删除", "已删除邮件",
        "刪除的郵件", "휴지통", "지운 편지함",
    ),
    "sent": (
        "Sent", "Sent Items", "Sent Messages", "Sent Mail", "sent-mail", "Gesendet", "Gesendete Elemente",
        "Gesendete Objekte", "Gesendete Nachrichten", "Envoyés", "Éléments envoyés", "Messages envoyés",
        "Objets envoyés", "Enviados", "Enviadas", "Elementos enviados", "Mensajes enviados", "Itens Enviados",
        "Posta inviata", "Inviata", "Inviati", "Verzonden", "Verzonden items", "Skickat", "Skickade",
        "Skickade objekt", "Sendt", "Sendt post", "Sendte elementer", "Lähetetyt", "Wysłane", "Elementy wysłane",
        "Odeslané", "Odeslaná pošta", "Elküldött", "Elküldött elemek", "Trimise", "Elemente trimise", "Отправленные",
        "Надіслані", "Απεσταλμένα", "Gönderilenler", "Gönderilmiş Öğeler", "פריטים שנשלחו", "العناصر المرسلة",
        "送信済み", "送信済みアイテム", "送信済みメール", "已发送", "已发送邮件", "寄件備份",
        "보낸편지함", "보낸 편지함",
    ),
    "drafts": (
        "Drafts", "Draft", "Entwürfe", "Brouillons", "Borradores", "Bozze", "Concepten", "Rascunhos", "Utkast",
        "Kladder", "Luonnokset", "Wersje robocze", "Kopie robocze", "Koncepty", "Piszkozatok", "Черновики", "Чернетки",
        "Πρόχειρα", "Taslaklar", "下書き", "草稿", "草稿箱", "임시보관함", "임시 보관함",
    ),
    "junk": (
        "Junk", "Spam", "Junk Email", "Junk E-mail", "Bulk Mail", "Junk-E-Mail", "Spamverdacht",
        "Courrier indésirable", "Correo no deseado", "Posta indesiderata", "Ongewenste e-mail", "Lixo Eletrônico",
        "Skräppost", "Спам", "迷惑メール", "垃圾邮件", "垃圾郵件", "스팸편지함",
    ),
    "all": ("All Mail",),  # matched only by its flag, because an ordinary folder with this name lacks other messages
}  # fmt: skip


class FolderList:
    """The selectable folders of an account, with lookup by name or role."""

    def __init__(self, listing: Iterable[list[Any]], prefix: str, is_gmail: bool) -> None:
        """`listing` has the flags, separator and name of each LIST response. `prefix` is the personal namespace."""
        self._prefix = prefix
        self._is_gmail = is_gmail
        self._flags: dict[str, set[bytes]] = {}
        self._separator = "/"
        root_names = set()
        for flags, separator, name, *_ in listing:
            self._separator = separator.decode() if separator else self._separator
            normalized_flags = {flag.lower() for flag in flags}
            name = decode_folder_name(name or b"NIL")
            root_names.add(name.partition("/")[0])
            if not normalized_flags & {b"\\noselect", b"\\nonexistent"}:
                self._flags["INBOX" if name.upper() == "INBOX" else name] = normalized_flags
        self.names = sorted(self._flags, key=lambda name: (name != "INBOX", name.casefold()))
        # Proton Bridge creates folders only below "Folders", and repeats each labelled message below "Labels".
        self.is_proton = root_names >= {"Folders", "Labels"}
        # The first folder with each normalized name, for lookups that do not scan every folder for every role name.
        self._names_by_normalized_name = {_normalize_name(name): name for name in reversed(self.names)}

    def find_by_role(self, role: str) -> str | None:
        flagged_folders = (name for name in self.names if f"\\{role}".encode() in self._flags[name])
        common_names = filter(None, map(self._find_by_name, FOLDER_NAMES_BY_ROLE[role] if role != "all" else ()))
        return next(flagged_folders, None) or next(common_names, None)

    def get_name_for_role(self, role: str) -> str:
        """Return the folder for `role`, which may not exist yet. On Gmail, the archive is All Mail."""
        if (
            role == "archive"
            and (all_mail := self.find_by_role("all"))
            and (self._is_gmail or all_mail.startswith("[G"))
        ):
            return all_mail
        return self.find_by_role(role) or self.qualify_name(FOLDER_NAMES_BY_ROLE[role][0])

    def find_by_name_or_role(self, name: str) -> str | None:
        """Find a folder by case-insensitive name or by role. For example, "Trash" finds "[Gmail]/Bin"."""
        roles = (
            role
            for role, common_names in FOLDER_NAMES_BY_ROLE.items()
            if name.casefold() in map(str.casefold, common_names)
        )
        role_folders = (folder for folder in map(self.get_name_for_role, roles) if folder in self._flags)
        return self._find_by_name(name) or next(role_folders, None)

    def qualify_name(self, name: str) -> str:
        """Convert a name with "/" separators to the server's separator and namespace."""
        name = name.strip("/").replace("/", self._separator)
        if self.is_proton:
            return name if name.startswith(("Folders/", "Labels/")) else f"Folders/{name}"
        return name if name.startswith(self._prefix) else self._prefix + name

    def has_children(self, folder: str) -> bool:
        return any(name.startswith(folder + self._separator) for name in self.names)

    def list_searchable(self) -> list[str]:
        """Return the folders for a search of "all", excluding Trash, Junk and virtual folders that repeat messages."""
        if self._is_gmail and (all_mail := self.find_by_role("all")):
            return [all_mail]
        excluded = {self.find_by_role(role) for role in ("trash", "junk", "all")} - {self.get_name_for_role("archive")}
        if self.is_proton:
            excluded |= {"All Mail", "Starred", *(name for name in self.names if name.partition("/")[0] == "Labels")}
        return [name for name in self.names if name not in excluded and b"\\flagged" not in self._flags[name]]

    def _find_by_name(self, name: str) -> str | None:
        if name in self._flags:
            return name
        forms = (name, self.qualify_name(name), *([f"Labels/{name}"] if self.is_proton else []))
        return next(filter(None, (self._names_by_normalized_name.get(_normalize_name(form)) for form in forms)), None)


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def encode_folder_name(name: str) -> str:
    """Return `name` as a quoted string in IMAP's modified UTF-7."""

    def encode_match(match: re.Match[str]) -> str:
        return "&" + base64.b64encode(match[0].encode("utf-16-be"), b"+,").decode().rstrip("=") + "-"

    return str(quote_string(re.sub(r"[^ -~]+", encode_match, name.replace("&", "&-"))))


def decode_folder_name(name: bytes) -> str:
    def decode_match(match: re.Match[str]) -> str:
        return f"+{match[1].replace(',', '/')}-".encode().decode("utf-7", "replace") if match[1] else "&"

    return re.sub(r"&([A-Za-z0-9+,]*)-", decode_match, name.decode("utf-8", "replace"))
