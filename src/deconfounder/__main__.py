from deconfounder.cli import main

main()
