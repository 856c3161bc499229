from probds.cli import main

main()
