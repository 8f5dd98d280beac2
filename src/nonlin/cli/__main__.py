from nonlin.cli import main

main()
