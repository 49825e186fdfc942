from seareel.cli import main

main()
