from tracekit.cli.start import start

start()
