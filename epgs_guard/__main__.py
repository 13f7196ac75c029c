from epgs_guard.cli import app

app(prog_name="epgs-guard")
