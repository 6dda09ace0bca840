"""What a job finds on the machine that runs it, and what it takes out of the files that it returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from trysquare.agents import install
from trysquare.agents.registry import known_accounts
from trysquare.archive.files import encode
from trysquare.execution.calls import AgentCaller
from trysquare.execution.etalons import CheckOut, Etalons
from trysquare.execution.machine import Machine
from trysquare.execution.services import Services
from trysquare.execution.workload import Workload
from trysquare.masking import MASK, Secrets
from trysquare.masking.places import CACHE, PROJECT, WORKDIR, Places, accounts_in, without_accounts
from trysquare.process.supervisor import Supervisor
from trysquare.workspace.trees import SpareSetUps


class JobContext:
    """Holds the parts that a job may need. A job hands each function only those that it uses.

    `scratch` is the launch's folder on this machine, and `worker` is this machine's name in a cluster.
    """

    def __init__(
        self,
        workload: Workload,
        scratch: Path,
        supervisor: Supervisor,
        check_out: CheckOut,
        worker: str | None = None,
        spares: SpareSetUps | None = None,
    ) -> None:
        self.workload, self.worker = workload, worker
        self.machine = Machine(workload, scratch, supervisor)
        self.etalons = Etalons(workload, self.machine, check_out, spares)
        self.services = Services(self.machine, workload.timeout)
        self.agents = AgentCaller(workload, self.machine, self.etalons, self.services)

    @cached_property
    def places(self) -> Places:
        """This machine's folders, with the names that pages show in their place."""
        project, folders = Path.cwd(), {}
        for validator in self.workload.validators.values():
            if validator.files and not validator.root.is_relative_to(project):
                folders[validator.root] = "$VALIDATOR"
        return Places.here(
            folders | {project: PROJECT, install.cache(): CACHE, self.machine.workdir: WORKDIR}
        )

    def redaction(self, arm: str) -> "Redaction":
        return Redaction.of(self.etalons.secrets(arm), self.places)

    def close(self) -> None:
        self.machine.close()
        self.agents.close()


@dataclass(frozen=True)
class Redaction:
    """What a job takes out of its files and messages, for an archive that others will read."""

    secrets: Secrets
    accounts: list[str]
    places: Places

    @classmethod
    def of(cls, secrets: Secrets, places: Places, seen_in: Iterable[bytes] = ()) -> Self:
        """`seen_in` are files that may name an account that no login here does."""
        accounts = list(known_accounts())
        for data in seen_in:
            accounts += accounts_in(data)
        return cls(secrets, accounts, places)

    def file(self, data: bytes) -> bytes:
        return without_accounts(self.secrets.mask(data), self.accounts)

    def message(self, text: str) -> str:
        """Whoever wrote it may have cut what it quotes, so even a piece of a secret is masked."""
        return without_accounts(encode(self.secrets.mask_message(text)), self.accounts).decode()


def shows_a_mask(*contents: bytes) -> bool:
    """Logs are masked before they are read, so the mask is all that tells that they held a secret."""
    return any(MASK.encode() in data for data in contents)
