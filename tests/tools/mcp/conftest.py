from tests.support.mcp_fixtures import everything_server_script, filesystem_server_script  # noqa: F401
