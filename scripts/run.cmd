@rem Opens Sayso, after installing what it needs. Arguments go to the sayso command.
@"%~dp0bootstrap.cmd" run %*
