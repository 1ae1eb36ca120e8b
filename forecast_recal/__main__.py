"""``python -m forecast_recal`` runs the command line."""

from forecast_recal.cli import main

if __name__ == "__main__":
    main(prog_name="forecast-recal")
