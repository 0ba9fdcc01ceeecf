"""A scalar version of the adaptive rule's forecasts, for an item with no signals, pooled index or restart."""

import numpy as np

LEVEL_RATES = (0.003, 0.03, 0.08, 0.18, 0.4, 0.75)
NO_INDEX, ITEM_INDEX, POOLED_INDEX = range(3)


class SmoothedRatio:
    def __init__(self, rate):
        self.rate = rate
        self.numerator = 0
        self.denominator = 1e-6 * -np.log(1 - rate)

    def add_sample(self, numerator, denominator=1):
        self.numerator += self.rate * (numerator - self.numerator)
        self.denominator += self.rate * (denominator - self.denominator)

    @property
    def value(self):
        return self.numerator / self.denominator


def generate_forecasts(demands, season, interval):
    """Before each demand, yield the forecast of `interval` periods and its recent absolute error. NaN is unknown."""
    experts = [(rate_index, kind) for rate_index in range(6) for kind in (NO_INDEX, ITEM_INDEX, POOLED_INDEX)]
    log_prior = np.array([1.5 * (kind == POOLED_INDEX) - max(rate_index - 2, 0) for rate_index, kind in experts])
    levels = {expert: SmoothedRatio(LEVEL_RATES[expert[0]]) for expert in experts}
    losses = np.zeros(len(experts))
    baseline = SmoothedRatio(min(0.1, 0.75 / season))
    recent_error = SmoothedRatio(0.12)
    long_run_error = SmoothedRatio(0.02)
    phase_sales = np.zeros(season)
    phase_baselines = np.zeros(season)
    phase_peaks = np.zeros(season)
    forecasts = []
    squared_error = magnitude = total_weight = observation_count = last_demand = 0
    for period, demand in enumerate(demands):
        prior_weight = 9 * squared_error / (magnitude + 1e-20) + 1e-6
        phases = np.arange(period, period + interval) % season
        item_index = np.clip((phase_sales[phases] + prior_weight) / (phase_baselines[phases] + prior_weight), 1e-3, 20)
        indices = {
            expert: item_index if expert[1] == ITEM_INDEX and season > 1 else np.ones(interval) for expert in experts
        }
        logits = log_prior - total_weight / 8 * np.log(losses + 1e-20)
        weights = np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
        paths = np.array([levels[expert].value * indices[expert] for expert in experts])
        forecasts.append(weights @ paths.sum(1))
        yield forecasts[-1], recent_error.value
        mean = weights @ paths[:, 0]
        lagged_demand = last_demand
        last_demand = mean if np.isnan(demand) else demand
        if np.isnan(demand):
            continue

        clipped_demand = demand
        if observation_count > 8:
            clipped_demand = min(demand, max(lagged_demand, mean + 1 + 3 * (squared_error / total_weight) ** 0.5))
        start = period + 1 - interval
        error = demands[start : period + 1].sum() - forecasts[start] if observation_count >= interval else np.nan
        if not np.isnan(error):
            limit = 3 * max(recent_error.value, long_run_error.value, 1) if observation_count > interval + 4 else np.inf
            for smoothed_error in (recent_error, long_run_error):
                smoothed_error.add_sample(min(abs(error), limit) * (np.pi / 2) ** 0.5)
        if observation_count:
            losses = 0.96 * losses + (clipped_demand - paths[:, 0]) ** 2
            squared_error = 0.96 * squared_error + (clipped_demand - mean) ** 2
            magnitude = 0.96 * magnitude + (clipped_demand + mean) / 2
            total_weight = 0.96 * total_weight + 1
        for expert in experts:
            levels[expert].add_sample(clipped_demand, indices[expert][0])
        baseline.add_sample(clipped_demand, indices[0, ITEM_INDEX][0])
        phase = period % season
        confirmed_peak = min(demand - clipped_demand, 3 * phase_peaks[phase])
        sales = clipped_demand + confirmed_peak + 0.85 * min(phase_peaks[phase], confirmed_peak)
        phase_peaks[phase] = demand - clipped_demand
        phase_sales[phase] = 0.85 * phase_sales[phase] + sales
        phase_baselines[phase] = 0.85 * phase_baselines[phase] + baseline.value
        observation_count += 1
