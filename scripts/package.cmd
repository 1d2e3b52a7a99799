@rem Builds a self-contained app in dist, after installing what that needs.
@"%~dp0bootstrap.cmd" package %*
