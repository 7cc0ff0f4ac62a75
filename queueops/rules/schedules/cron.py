"""When a recurring job is next due."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from queueops.exceptions import InvalidJob

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MINUTE = timedelta(minutes=1)
_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class Cron:
    expression: str
    timezone: str

    def __str__(self) -> str:
        return f"{self.expression!r} in {self.timezone}"

    def check(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InvalidJob(f"timezone {self.timezone!r} is unknown; use a name such as 'Europe/Paris'.") from None
        try:
            self.next_after(datetime(2000, 1, 1, tzinfo=UTC))
        except (CronSimError, StopIteration) as error:
            problem = str(error) or "it never fires"
            raise InvalidJob(f"cron {self.expression!r} is not valid: {problem}. An example: '0 3 * * *'.") from None

    def next_after(self, moment: datetime) -> datetime:
        moment = moment.astimezone(UTC)
        fields = self.expression.split()
        if len(fields) != 6:
            # Started inside the hour that the end of summer time repeats, cronsim can give a tick that has passed.
            ticks = (tick.astimezone(UTC) for tick in self._ticks(moment))
            return next(tick for tick in ticks if tick > moment)
        # cronsim allows for a change of the clocks only with five fields, so the last five choose the minute.
        seconds = fields[0]
        minutes = Cron(" ".join(fields[1:]), self.timezone)
        minute = minutes.next_after(moment - _MINUTE)
        while True:
            tick = next(CronSim(f"{seconds} * * * * *", max(moment, minute - _SECOND)))
            if tick < minute + _MINUTE:
                return tick
            minute = minutes.next_after(minute)

    def in_words(self) -> str:
        return self._ticks(datetime(2000, 1, 1, tzinfo=UTC)).explain()

    def _ticks(self, start: datetime) -> CronSim:
        return CronSim(_ALIASES.get(self.expression, self.expression), start.astimezone(ZoneInfo(self.timezone)))
