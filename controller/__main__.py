from controller.cli.main import app

app(prog_name="keelwright")
