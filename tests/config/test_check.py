"""What `headgate check` says of a valid file. tests/docs tries each example of the pages."""

from docs.configurations import run_check
from docs.pages import ROOT, snippets


def test_says_what_may_leave_and_shows_no_key(build, tmp_path):
    page = (ROOT / "docs/configuration.md").read_text()
    whole = next(snippet.text for snippet in snippets(page) if snippet.kind == "yaml")
    said = run_check(build, tmp_path, whole).stdout
    assert f"serves qwen from {tmp_path}/models/qwen" in said
    assert "past a wait of 2s for a chat or 60s for an agent" in said
    assert "laptop: may use the cloud" in said
    assert "the-secret-in" not in said
    assert "no prompt leaves" in run_check(build, tmp_path, "").stdout
