"""One visit to a form in real Chromium, without a hub."""

import msgspec

from squadbus.executor.browser.chromium import find_chromium, guarded_page
from squadbus.executor.browser.guard import Guard
from squadbus.executor.browser.job import Blocked, FormJob
from squadbus.executor.browser.requests import Origin
from squadbus.executor.browser.visit import Visit


class Overseer:
    def __init__(self, advise=lambda question, choices: None, approves=True):
        self.advise, self.approves = advise, approves
        self.screenshots, self.questions, self.requests = {}, [], []
        self.page_holds = None

    async def may_continue(self):
        pass

    async def choose(self, question, choices, outline):
        self.questions.append(choices)
        return self.advise(question, choices)

    async def keep_screenshot(self, name, png):
        self.screenshots[name] = png

    async def authorise(self, values, request):
        self.requests.append(request)
        if not self.approves:
            raise Blocked("not_approved", "Denied.")


async def visit(site, data, overseer=None, attachments=None, submit=False, origins=(), allowed=()):
    job, overseer = msgspec.convert(data | {"submit": submit}, FormJob), overseer or Overseer()
    guard = Guard(job, map(Origin.of, [site.url, *origins]), allowed)
    async with guarded_page(guard, find_chromium()) as page:
        report = await Visit(job, page, guard, attachments or {}, overseer).run()
        if not submit:
            overseer.page_holds = await page.browser_page.evaluate("window.held?.()")
        return report
