"""When a recurring job is next due."""

from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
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
BOTH = "&"  # before the weekday: it and the day of the month must both match
_CALENDAR_REPEATS_WITHIN = 40  # years
_SOME_DAY = datetime(2000, 1, 1, tzinfo=UTC)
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
            self.next_after(_SOME_DAY)
        except (CronSimError, StopIteration) as error:
            problem = str(error) or "it never fires"
            raise InvalidJob(f"cron {self.expression!r} is not valid: {problem}. An example: '0 3 * * *'.") from None

    def next_after(self, moment: datetime) -> datetime:
        moment = moment.astimezone(UTC)
        fields = self.expression.split()
        if fields and fields[-1].startswith(BOTH):
            return self._next_on_both_days(moment)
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
        if self.expression.split()[-1].startswith(BOTH):
            by_day, weekdays = self._by_day_and_weekdays()
            return f"{by_day.in_words()}, if that is {weekdays.in_words().removeprefix('At 12:00 ')}"
        return self._ticks(_SOME_DAY).explain()

    def _by_day_and_weekdays(self) -> tuple["Cron", "Cron"]:
        """For a weekday after ``&``: the ticks on any weekday, and a tick at noon on each of those that are meant."""
        *others, weekday = self.expression.split()
        by_day = Cron(" ".join([*others, "*"]), self.timezone)
        return by_day, Cron(f"0 12 * * {weekday.removeprefix(BOTH)}", self.timezone)

    def _next_on_both_days(self, moment: datetime) -> datetime:
        by_day, weekdays = self._by_day_and_weekdays()
        zone = ZoneInfo(self.timezone)
        tick = by_day.next_after(moment)
        while tick.year <= moment.year + _CALENDAR_REPEATS_WITHIN:
            day = tick.astimezone(zone).date()
            allowed = weekdays.next_after(datetime.combine(day, time(), zone)).astimezone(zone).date()
            if allowed == day:
                return tick
            tick = by_day.next_after(datetime.combine(allowed, time(), zone).astimezone(UTC) - _SECOND)
        raise CronSimError("it never fires")

    def _ticks(self, start: datetime) -> CronSim:
        return CronSim(_ALIASES.get(self.expression, self.expression), start.astimezone(ZoneInfo(self.timezone)))
