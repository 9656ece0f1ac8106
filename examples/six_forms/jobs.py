"""The six jobs, as the `data` of their handoffs."""

from typing import Any

PERSON = {"Full name": "Ada Example", "Email": "ada@example.com"}


def six_jobs(site_url: str) -> dict[str, dict[str, Any]]:
    def job(name: str, answers: dict[str, Any], method: str = "POST", **more: Any) -> dict[str, Any]:
        submission = {"method": method, "url": f"/submit/{name}"}
        return {"url": f"{site_url}/{name}", "answers": PERSON | answers, "submission": submission, **more}

    enquiry = {"Topic": "Support", "Reply by": "Mail", "Existing customer": True, "Customer number": 4711}
    return {
        "contact": job("contact", enquiry | {"Message": "The invoice is wrong.\nPlease call."}),
        "job": job(
            "job",
            {"Earliest start": "2030-03-01"},
            uploads={"CV": "cv.txt"},
            steps=[{"url": "/job/details"}, {"url": "/job/documents"}],
        ),
        "newsletter": job("newsletter", {}, method="GET"),
        "event": job("event", {"Work phone": "555 0100"}, adviser="adviser"),
        "grant": job("grant", {}),
        "survey": job("survey", {}, steps=[{"url": "/survey/start"}]),
    }
