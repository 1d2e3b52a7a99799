"""Compare three contracts, check a fact on the web and write a memo, with two approvals."""

import re

import docx
import pytest

from desktop.agent.approval.requests import ApprovalResponse
from tests.support.app_harness import APPROVE, MODELS
from tests.support.model_steps import build_call
from tests.support.web_fixtures import FakeSearchService, build_article_html, build_text_pdf, run_fake_internet


def build_contract_lines(fee, days):
    return [f"The monthly fee is {fee} euros.", f"Either side may end this contract with {days} days of notice."]


@pytest.mark.parametrize("model", MODELS)
async def test_three_contracts_a_web_check_and_a_memo_take_two_approvals(harness, monkeypatch, model):
    harness.write_file("Documents/Contracts/north.pdf", build_text_pdf(*build_contract_lines("1204.10", 30)))
    harness.write_file("Documents/Contracts/south.pdf", build_text_pdf(*build_contract_lines("990.35", 120)))
    document = docx.Document()
    for line in build_contract_lines("1100.00", 60):
        document.add_paragraph(line)
    document.save(harness.documents / "Contracts/west.docx")
    terms_by_file = {}

    def read_contracts(request):
        terms_by_file.update(dict.fromkeys(re.findall(r"\w+\.(?:pdf|docx)", request.results[-1])))
        return [build_call("read_file", path=f"Contracts/{name}") for name in terms_by_file]

    def calculate_and_search(request):
        for name, text in zip(terms_by_file, request.results[-3:], strict=True):
            terms_by_file[name] = re.search(r"fee is ([\d.]+) euros.*?(\d+) days", text, re.DOTALL).groups()
        code = f"from decimal import Decimal\nfor name, (fee, days) in {terms_by_file}.items():\n"
        code += "    print(f'| {name} | {Decimal(fee) * 12} | {days} |')"
        return [build_call("run_python", code=code), build_call("web_search", query="longest lawful notice period")]

    def fetch_search_result(request):
        return build_call("web_fetch", url=re.search(r"http\S+", request.results[-1])[0])

    def write_memo(request):
        table, _, page = request.results[-3:]
        rows = re.findall(r"\|.*\|", table)
        max_days = int(re.search(r"at most (\d+) days", page)[1])
        noncompliant_names = ", ".join(name for name, (_, days) in terms_by_file.items() if int(days) > max_days)
        lines = [
            "# Memo",
            "",
            "| Contract | A year | Notice |",
            "|---|---|---|",
            *rows,
            "",
            f"Over {max_days} days: {noncompliant_names}",
        ]
        return build_call("write_file", path="Contracts/memo.docx", content="\n".join(lines))

    with run_fake_internet(monkeypatch) as internet, FakeSearchService("tavily") as tavily:
        tavily.hits = [
            (
                "Notice periods",
                internet.public.add_page("/law", build_article_html("Notice may be at most 90 days.")),
                "",
            )
        ]
        harness.configure_settings(model=model)
        tavily.configure_harness(harness)
        turn = await harness.run_turn(
            "Compare the contracts in Contracts, check the notice periods against the law, and write a memo.",
            *(
                build_call("list_files", path="Contracts"),
                read_contracts,
                calculate_and_search,
                fetch_search_result,
                write_memo,
                "Done.",
            ),
            answer=[ApprovalResponse("approve", scope="chat"), APPROVE],
        )
    assert turn.reason == "answer"
    assert len(turn.approval_requests) == 2
    assert not any(result.is_error for result in turn.results)
    memo = docx.Document(harness.documents / "Contracts/memo.docx")
    assert sorted([cell.text for cell in row.cells] for row in memo.tables[0].rows[1:]) == [
        ["north.pdf", "14449.20", "30"],
        ["south.pdf", "11884.20", "120"],
        ["west.docx", "13200.00", "60"],
    ]
    assert memo.paragraphs[-1].text == "Over 90 days: south.pdf"
