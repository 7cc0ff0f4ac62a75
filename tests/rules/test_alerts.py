from queueops.rules.alerts import Seen, review

FACT, LEVEL = Seen("fact"), Seen("level", wavers=True)


def told(seen_at, until):
    """Look every 5 s, and return each message as its time and its news."""
    watched, messages = {}, []
    for now in range(0, until, 5):
        watched, news = review(watched, {each.title: each for each in seen_at(now) if each}, now)
        if news:
            messages.append((now, *(f"{each.key} {each.change.name.lower()}" for each in news)))
    return messages


def test_a_problem_is_told_once_when_it_opens_and_once_when_it_clears():
    assert told(lambda now: [now < 3000 and FACT], 6000) == [(5, "fact opened"), (3010, "fact cleared")]


def test_what_one_incident_causes_is_one_message_and_a_death_only_ends():
    death = Seen("death", clears=False)
    assert told(lambda now: [FACT, 5 <= now < 900 and death], 3000) == [
        (5, "fact opened", "death opened"),
        (900, "death ended"),
    ]


def test_what_passes_at_once_is_never_told():
    assert told(lambda now: [now % 100 == 0 and FACT, now % 200 < 40 and LEVEL], 2000) == []


def test_a_level_that_flaps_is_one_problem():
    flapping = told(lambda now: [now < 3000 and now % 200 < 100 and LEVEL], 6000)
    assert flapping == [(60, "level opened"), (3200, "level cleared")]


def test_any_other_problem_that_flaps_is_one_problem_from_its_first_return_on():
    flapping = told(lambda now: [now < 3000 and now % 60 < 30 and FACT], 6000)
    assert flapping == [(5, "fact opened"), (40, "fact cleared"), (65, "fact opened"), (3270, "fact cleared")]


def test_a_problem_that_keeps_growing_is_told_every_ten_minutes():
    growing = told(lambda now: [Seen("fact", latest=min(now, 700))], 3000)
    assert growing == [(5, "fact opened"), (605, "fact grew"), (1205, "fact grew")]


def test_an_acknowledgement_holds_back_all_but_the_clearing():
    assert told(lambda now: [Seen("fact", acknowledged=now < 100)], 200) == [(100, "fact opened")]
    acknowledged = told(lambda now: [now < 900 and Seen("fact", latest=now, acknowledged=now > 20)], 1000)
    assert acknowledged == [(5, "fact opened"), (910, "fact cleared")]


def test_nothing_is_remembered_for_ever():
    watched = {}
    for now, seen in ((0, {"a": FACT}), (5, {"a": FACT, "b": LEVEL}), (10, {}), (20, {}), (1000, {})):
        watched, _ = review(watched, seen, now)
    assert watched == {}
