# Finds Python 3.15 or later, and passes the task to bootstrap.py.
script_directory=$(dirname "$0")
for python in "$script_directory/../.venv/bin/python" python3.15 python3 python; do
    if "$python" -S -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null; then
        exec "$python" "$script_directory/bootstrap.py" "$task" "$@"
    fi
done
echo "Sayso needs Python 3.15 or later, and there is none on PATH. Install it, and run this again." >&2
exit 1
