"""docs/time-windows.md by brute force. It imports nothing from Farpoint."""

import math

import numpy as np

from support.reference.count_windows import compute_distances

QUORUM = 7


def assign_window_times(timestamps, lateness):
    """Return each record's window time, its clock offset, and None, "late" or "stray"."""
    clock = watermark = -math.inf
    offset = step = 0
    unit = max(lateness, 1)
    assigned = []
    for row, timestamp in enumerate(timestamps):
        time, mark = timestamp + offset, None
        following = [other + offset for other in timestamps[row + 1 :]]
        if time < watermark:
            agreeing = [time - lateness <= other < watermark for other in following[:QUORUM]]
            if sum(agreeing) == QUORUM:
                offset += -((time - clock) // unit) * unit
            else:
                mark = "late"
        elif time > clock + lateness:
            is_usual_step = time <= clock + lateness + 2 * step
            contradicting, other_count = [], 0
            for other in following:
                if watermark <= other < time - lateness:
                    contradicting.append(other)
                else:
                    other_count += 1
                if len(contradicting) == 2 or other_count == (1 if is_usual_step else QUORUM):
                    break
            if len(contradicting) == 2:
                mark = "stray"
                clock = contradicting[0] if clock == -math.inf else clock
            elif offset and not is_usual_step:
                offset -= min(offset, (time - clock) // unit * unit)
        time = clock if mark else timestamp + offset
        if time > clock:
            step, clock = 0 if clock == -math.inf else time - clock, time
        watermark = clock - lateness
        assigned.append((time, offset, mark))
    return assigned


def compute_results(points, timestamps, settings):
    """Return the windows, the reports and the marked records of one key."""
    assigned = assign_window_times(timestamps, settings.lateness)
    positions = sorted(range(len(points)), key=lambda row: assigned[row][0])
    times = np.array([assigned[row][0] for row in positions])
    distances = compute_distances(points[positions], settings.metric)
    radius, k = settings.radius * settings.radius_factor, settings.k
    window, slide, warmup = settings.window, settings.slide, settings.warmup
    windows, reports = [], {}

    def get_end_after(time):
        return (time - window) // slide * slide + window + slide

    def get_warmup_end(time):
        return get_end_after(time + min(warmup - 1, max(window - slide, window // 2)))

    def classify(row, others, cause):
        others = distances[row, others[others != row]]
        neighbor_count = int((others <= radius).sum())
        if neighbor_count < k and cause:
            score = float(np.sort(others)[k - 1]) / radius
            reports.setdefault(row, (positions[row], cause, score, neighbor_count))
        return neighbor_count < k

    def classify_window(end, offset, is_partial):
        rows = np.flatnonzero((times >= end - window) & (times < end))
        if len(rows) <= k:
            return
        cause = "expiry" if settings.expiry and end > refill_end else None
        if end <= warmup_end:
            cause = "warmup" if end == warmup_end or is_partial else None
        is_listed = end >= first_end
        if is_partial:
            is_listed = max(get_end_after(times[-1]), first_end) > end
            cause = cause if max(get_end_after(times[-1]), warmup_end) > end else None
        by_position = sorted(rows, key=positions.__getitem__)
        outliers = [positions[row] for row in by_position if classify(row, rows, cause)]
        if is_listed:
            windows.append((end - window - offset, end - offset, outliers, is_partial))

    def get_arrival_start(row):
        start = int(np.searchsorted(times, times[row] - window, "right"))
        return max(min(start, row - retained_count), 0) if times[row] < refill_end else start

    first_end, warmup_end = get_end_after(times[0] + warmup - 1), get_warmup_end(times[0])
    refill_end, retained_count = -math.inf, 0
    for row, time in enumerate(times.tolist()):
        previous_time = int(times[row - 1]) if row else time
        is_gap = time - previous_time > max(window // 2, slide)
        if is_gap:
            retained_count = row - 1 - get_arrival_start(row - 1)
            refill_end = time + window
        for end in range(
            get_end_after(previous_time), min(time, previous_time + window) + 1, slide
        ):
            classify_window(end, assigned[positions[row]][1], False)
        if is_gap and retained_count < k and warmup_end <= time:
            warmup_end, refill_end = get_warmup_end(time), -math.inf
        earlier = np.arange(get_arrival_start(row), row)
        if time >= warmup_end and len(earlier) >= k:
            lag = settings.lag * min(time + 1 - times[earlier[0]], window) // window
            usable_count = max((times[earlier] < time - lag).sum(), k) if lag else row
            classify(row, earlier[:usable_count], "arrival")
    end, offset = int(times[-1]) + 1, assigned[-1][1]
    if get_end_after(end - 1) == end:
        classify_window(end, offset, False)
    classify_window(end, offset, True)
    marked = [(mark, timestamps[row]) for row, (_, _, mark) in enumerate(assigned) if mark]
    return windows, list(reports.values()), marked
