import logging

from endec.runtime import console

logger = logging.getLogger("endec.test")


def test_log_to_console_routes_records_by_level(capsys):
    with console.log_to_console():
        logger.info("progress \x1b[2J")
        logger.warning("problem")
    assert capsys.readouterr() == ("progress \\x1b[2J\n", "problem\n")


def test_log_to_console_restores_logger():
    with console.log_to_console(logging.WARNING), console.log_to_console():
        assert console.PACKAGE_LOGGER.level == logging.WARNING
    assert console.PACKAGE_LOGGER.level == logging.NOTSET
    assert console.PACKAGE_LOGGER.handlers == []
    assert console.PACKAGE_LOGGER.propagate


def test_train_quiet_flag_suppresses_progress(run_cli, custom_model_overrides):
    output = run_cli("train", "--quiet", *custom_model_overrides)
    assert "images/s" not in output
    assert "Accuracy" in output
