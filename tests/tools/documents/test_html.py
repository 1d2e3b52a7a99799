import pytest

from desktop.tools.documents.text.html import html_to_text


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("", ""),
        ("plain &amp; <b>bo</b>ld\n  words", "plain & bold words"),
        ("<h2>Title</h2><p>one<br>two<p>three", "## Title\n\none\ntwo\n\nthree"),
        ("<div>a</div><div><br></div><div>b</div>", "a\n\nb"),
        ('<a href="https://evil.example/">bank.example</a>', "bank.example (https://evil.example/)"),
        ('<a href="mailto:a@b.example">a@b.example</a> <a href="javascript:x()">go</a>', "a@b.example go"),
        ("a<blockquote>b<blockquote>c</blockquote></blockquote>d", "a\n\n> b\n>\n> > c\n\nd"),
        ("<ol start=3><li>a<ul><li>b</ul><li>c</ol>", "3. a\n  - b\n4. c"),
        ("<table><tr><th colspan=2>A<th>B<tr><td>1<td><td>x|y</table>", "| A |  | B |\n| 1 |  | x\\|y |"),
        ("<table><tr><td><td><p>Hi<table><tr><td>a<td>b</table></table>", "Hi\n\n| a | b |"),
        ("<pre>  a <b>b</b>\n    c</pre>", "  a b\n    c"),
        ('<style>p{}</style><script>x</script><p style="display: none"><b>unseen</b></p>seen', "seen"),
        ('<meta charset="shift_jis"><img alt="Café" src="x">', "[Image: Café]"),
        ("<p>before</p></body></html>after", "before\n\nafter"),
        ("a<o:p></o:p><!--[if mso]>x<![endif]-->b", "ab"),
    ],
)
def test_html_is_converted_to_its_visible_text(html, expected):
    assert html_to_text(html) == expected


@pytest.mark.parametrize("tag", ["<div>", "<font>", "<blockquote>", "<table><tr><td>"])
def test_deeply_nested_text_is_preserved(tag):
    assert html_to_text(f"{tag * 5000}deep").endswith("deep")
