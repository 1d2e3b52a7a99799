import logging

from desktop.common import log


def test_the_log_records_locations_but_no_message_text(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "raiseExceptions", True)
    log.configure_logging()
    try:
        raise ValueError("dear diary")
    except ValueError:
        logging.getLogger("desktop.x").exception("A tool raised %s", "dear diary")
    logging.getLogger("library").error("Bearer dear diary")
    logging.root.handlers[0].close()
    text = log.get_log_path().read_text()
    assert "ValueError" in text
    assert "test_log.py" in text
    assert "library" in text
    assert "diary" not in text
