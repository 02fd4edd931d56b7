import subprocess
import sys
import time

from cotensor_verifiers.stopwatch import Stopwatch


def test_a_lap_is_charged_for_the_tools_that_it_runs_and_not_for_waiting():
    stopwatch = Stopwatch()
    with stopwatch.lap() as busy:
        subprocess.run([sys.executable, "-S", "-c", "import time\nwhile time.process_time() < 0.2: pass"], check=True)
    with stopwatch.lap() as idle:
        time.sleep(0.2)
    assert busy.cpu_seconds >= 0.2 and idle.cpu_seconds < 0.1 < idle.seconds


def test_laps_that_overlap_get_no_processor_time():
    stopwatch = Stopwatch()
    with stopwatch.lap() as outer, stopwatch.lap() as inner:
        pass
    with stopwatch.lap() as later:
        pass
    assert [lap.share(2).keys() for lap in (outer, inner, later)] == [{"seconds"}] * 2 + [{"seconds", "cpu_seconds"}]
