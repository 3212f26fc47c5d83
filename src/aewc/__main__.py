from aewc.cli import main

main()
