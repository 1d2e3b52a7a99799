"""A bulk job takes one change card, and the chat's tokens do not grow with the number of items."""

import pytest

from tests.support.bulk_jobs import JOBS, run_job
from tests.support.mail_fixtures import mail as mail


@pytest.mark.timeout(900)
@pytest.mark.parametrize("scale", [0.1, pytest.param(10, marks=pytest.mark.full)])
@pytest.mark.parametrize("job", JOBS, ids=lambda job: type(job).__name__)
async def test_a_job_takes_one_change_card_and_few_tokens(harness, mail, job, scale):
    cost = await run_job(job, harness, mail, int(job.item_count * scale))
    assert cost.change_card_count == 1
    assert cost.written_tokens <= 600
    assert cost.sent_tokens <= 20_000
