from ursim.main import run

run()
