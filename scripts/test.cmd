@rem Runs the linters and the tests, after installing what they need. --full adds the slow tests.
@"%~dp0bootstrap.cmd" test %*
