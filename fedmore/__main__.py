from fedmore.cli.main import main

main()
