"""What differs between the files and threads of POSIX systems and those of Windows."""
