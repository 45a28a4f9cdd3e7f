"""wrongpath cpus"""

from typing import Annotated

from rich.console import Console
from rich.table import Table
from typer import Argument

from wrongpath.cli import options
from wrongpath.machine.modes import supported_modes
from wrongpath.parameters import cpu_names, load_profile
from wrongpath.parameters.schema import SCHEMA
from wrongpath.reports.terminal import new_table, print_table
from wrongpath.text import printable

Name = Annotated[str | None, Argument(metavar="[NAME|FILE]", show_default=False)]
Prefix = Annotated[str, Argument(metavar="[KEY]", show_default=False)]


def cpus(name: Name = None, prefix: Prefix = "", overrides: options.Overrides = None) -> None:
    """List the CPUs, or show one's parameters and their sources.

    KEY keeps to the parameters that start with it.
    """
    if name is None:
        print_table(_overview(), Console())
        return
    profile = options.profile_with(name, overrides)
    print(printable(f"{profile.name}: {profile.description}"))
    prefix = prefix.strip().lower()
    chosen = [setting for setting in profile.settings if setting.key.startswith(prefix)]
    for setting in chosen or [profile.setting_named(prefix)]:
        source = f"{setting.mark}: {setting.note}" if setting.note else setting.mark
        print(printable(f"\n{setting.key} = {SCHEMA[setting.key].kind.typed(setting.value)}"))
        print(printable(f"    {SCHEMA[setting.key].description}\n    {source}"))


def _overview() -> Table:
    table = new_table("", ["name", "cores", "threads", "GHz", "IBRS", "modes", "part"], [])
    for profile in map(load_profile, cpu_names()):
        row = [
            profile.name,
            profile["topology.cores"],
            profile.number("topology.cores") * profile.number("topology.threads"),
            f"{profile.number('clock.core_hz') / 1e9:.2f}",
            profile["spec_ctrl.ibrs"],
            ",".join(map(str, supported_modes(profile))),
            profile.description,
        ]
        table.add_texts(*map(str, row))
    return table
