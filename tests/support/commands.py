"""Running `stepwatch` commands in the test's own process."""

from click.testing import CliRunner

from stepwatch_server.cli import main


def stepwatch(*arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def make_token(db, name, scope):
    return stepwatch("token", "create", name, "--scope", scope, "--db", db).stdout.strip()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
