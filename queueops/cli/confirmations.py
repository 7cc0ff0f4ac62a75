"""The flags that overrule a refusal, and advice that names them. The store's own is worded for Python callers."""

from argparse import ArgumentParser

from queueops.exceptions import InvalidTransition, TransitionCode

ADVICE = {
    TransitionCode.STEP_UNANSWERED: "Find out, then requeue with --happened or --did-not-happen.",
    TransitionCode.SEVERAL_OPEN_STEPS: "Answer each, naming it with --step.",
    TransitionCode.NO_OPEN_STEP: "If its work is done, complete it; to run it again, requeue it without --happened.",
    TransitionCode.RESULT_WITHOUT_HAPPENED: "Pass --happened with it.",
    TransitionCode.OWNER_MAY_BE_ACTIVE: "Stop it, check the outside system again, then confirm (--force).",
    TransitionCode.REPORTED_OTHERWISE: "If you know better, confirm (--despite-report).",
    TransitionCode.CANCEL_REQUESTED: "Cancel it now or, to run it all the same, confirm (--despite-cancel).",
    TransitionCode.LEFT_BEHIND: "Cancel what failed or, to do its work all the same, confirm (--despite-amends).",
    TransitionCode.BEING_CANCELLED: "To see how far that has come, use `batch ID`.",
}
_MEANING = {
    "--force": "you have made sure that its former worker has stopped",
    "--despite-report": "its former worker has reported the opposite, and you know better",
    "--despite-cancel": "it was to be cancelled, and is to go on all the same",
    "--despite-amends": "its workflow has gone on from the failure, and the work is to be done all the same",
}


def add_confirmations(parser: ArgumentParser, *flags: str) -> None:
    group = parser.add_argument_group("confirmations, for when it is refused")
    for flag in flags:
        group.add_argument(flag, action="store_true", help=_MEANING[flag])


def with_advice(refusal: InvalidTransition) -> str:
    if refusal.code in ADVICE:
        return f"{refusal.problem} {ADVICE[refusal.code]}"
    return str(refusal)
