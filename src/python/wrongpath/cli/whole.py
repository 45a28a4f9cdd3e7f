"""Every command at once, for programs that add their own."""

from wrongpath.cli.commands import application

app = application()
guest, labs = (group.typer_instance for group in app.registered_groups)
