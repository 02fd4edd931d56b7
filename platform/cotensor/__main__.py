from cotensor.cli import main

main()
