from official_inputs.cli.main import main

main()
