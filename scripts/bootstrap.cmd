@echo off
rem Finds Python 3.15 or later, and passes the task to bootstrap.py.
setlocal
set "python_command="
for %%p in ("py -3.15" "py -3" "python") do if not defined python_command (
    %%~p -c "import sys; sys.exit(sys.version_info < (3, 15))" >nul 2>&1 && set "python_command=%%~p"
)
if not defined python_command (
    echo Sayso needs Python 3.15 or later, and there is none on PATH. Install it, and run this again. 1>&2
    exit /b 1
)
%python_command% "%~dp0bootstrap.py" %*
exit /b %errorlevel%
