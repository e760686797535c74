from tests.gui.stress import run_stress_test


def test_random_input_raises_no_error(launch_window, tmp_path):
    run_stress_test(tmp_path, 250, seed=0)
