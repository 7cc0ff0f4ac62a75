"""Workflows that make one kind of call many times, and then wait."""

import asyncio

import queueops
from queueops.exceptions import JobFailed
from tests.support.shop.tasks import echo

LARGE = "x" * 2000


@queueops.task(max_attempts=1)
def refuse(number):
    raise ValueError(f"no {number}")


def call(context, kind, name, number):
    match kind:
        case "run":
            return context.run(name, echo.prepare(number))
        case "failed run":
            try:
                return context.run(name, refuse.prepare(number))
            except JobFailed as failure:
                return int(str(failure).split()[-1])
        case "gather":
            return context.gather(name, [echo.prepare(0), echo.prepare(number)]).results()[1]
        case "suspend":
            return context.suspend(name, 0) or number
        case "receive":
            return context.receive(name)[0]
        case "once":
            return context.once(name, lambda: [number, LARGE * (number % 2)])[0]
        case "checkpoint":
            return context.checkpoint(name, lambda: [number, LARGE * (number % 2)])[0]


async def acall(context, kind, name, number):
    match kind:
        case "run":
            return await context.arun(name, echo.prepare(number))
        case "failed run":
            try:
                return await context.arun(name, refuse.prepare(number))
            except JobFailed as failure:
                return int(str(failure).split()[-1])
        case "gather":
            batch = await context.agather(name, [echo.prepare(0), echo.prepare(number)])
            return (await batch.aresults())[1]
        case "suspend":
            return await context.asuspend(name, 0) or number
        case "receive":
            return (await context.areceive(name))[0]
        case "once":
            return (await context.aonce(name, lambda: [number, LARGE * (number % 2)]))[0]
        case "checkpoint":
            return (await context.acheckpoint(name, lambda: [number, LARGE * (number % 2)]))[0]


KINDS = ["run", "failed run", "gather", "suspend", "receive", "once", "checkpoint"]


@queueops.task(takes_context=True)
def plain(context, rounds):
    got = [call(context, kind, f"{kind} {number}", number) for number in range(rounds) for kind in KINDS]
    context.receive("go")
    return got


@queueops.task(takes_context=True)
async def awaiting(context, rounds):
    got = [await acall(context, kind, f"{kind} {number}", number) for number in range(rounds) for kind in KINDS]
    await context.areceive("go")
    return got


@queueops.task(takes_context=True)
async def side_by_side(context, count):
    await asyncio.gather(*(context.arun(f"run {n}", echo.using(queue_name=f"q{n}").prepare(n)) for n in range(count)))
