"""What a job returns, made fit for an archive that others will read."""

from dataclasses import replace
from pathlib import Path

from trysquare.agents import install
from trysquare.agents.registry import known_accounts
from trysquare.archive import layout
from trysquare.archive.files import encode, to_json
from trysquare.jobs.kit import Attempt
from trysquare.jobs.machine import Machine
from trysquare.masking import MASK, Secrets
from trysquare.masking.accounts import accounts_in, without_accounts
from trysquare.masking.places import CACHE, PROJECT, WORKDIR, Places
from trysquare.scoring.answer import Answer, parse_answer


def places_of(machine: Machine) -> Places:
    validators = {
        each.root: "$VALIDATOR" for each in machine.kit.validators.values() if each.mode == "script"
    }
    outside = {root: name for root, name in validators.items() if not root.is_relative_to(Path.cwd())}
    return Places.here(
        {**outside, Path.cwd(): PROJECT, install.cache(): CACHE, machine.home.parents[1]: WORKDIR}
    )


def archived_attempt(attempt: Attempt, secrets: Secrets, places: Places) -> Attempt:
    """An account is no secret, so the patch keeps it. Paths stay too, since validators read them in sessions."""
    accounts = [*known_accounts(), *(each for data in attempt.files.values() for each in accounts_in(data))]
    said = {name: data for name, data in attempt.files.items() if name not in (layout.PATCH, layout.PROMPT)}
    files = attempt.files | {name: without_accounts(data, accounts) for name, data in said.items()}

    def message(text: str) -> str:
        return without_accounts(encode(secrets.mask_message(text)), accounts).decode()

    record = attempt.record.but(detail=message(attempt.record.detail))
    ran = attempt.configuration and attempt.configuration.but(
        masked=attempt.configuration.masked or _shows_a_mask(encode(record.detail), *said.values()),
        places=places.found_in(encode(record.detail), *files.values()).names,
    )
    return replace(attempt, record=record, files=files, configuration=ran)


def archived_answer(name: str, answer: Answer, secrets: Secrets, places: Places) -> Answer:
    """A validator may have cut what it quotes, so even a piece of a secret is masked in its messages."""
    accounts = known_accounts()

    def message(text: str) -> str:
        return places.hide(without_accounts(encode(secrets.mask_message(text)), accounts)).decode()

    metrics = to_json({"metrics": answer.metrics})
    answer = replace(
        answer,
        metrics=answer.metrics
        if (masked := secrets.mask(metrics)) == metrics
        else parse_answer(masked, ()).metrics,
        reasons={metric: message(why) for metric, why in answer.reasons.items()},
        unjudged={metric: message(why) for metric, why in answer.unjudged.items()},
        failure=answer.failure and message(answer.failure),
    )
    files = {
        path: data and without_accounts(secrets.mask(data), accounts) for path, data in answer.files.items()
    }
    if stderr := files.get(path := f"{layout.VALIDATION}/{name}.stderr"):
        files[path] = encode(message(stderr.decode(errors="replace")))
    files[f"{layout.VALIDATION}/{name}.json"] = None if answer.failure else to_json(answer.as_json())
    shown = (encode(answer.failure or ""), *filter(None, files.values()))
    return replace(answer, files=files, masked=_shows_a_mask(*shown))


def _shows_a_mask(*contents: bytes) -> bool:
    """Logs are masked before they are read, so the mask is all that tells."""
    return any(MASK.encode() in data for data in contents)
