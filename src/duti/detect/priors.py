"""The detector's prior parameters. Log priors and log odds are in nats."""

from dataclasses import dataclass

from duti.data.features.batch import TrainingSample


@dataclass(frozen=True)
class Priors:
    """The priors of patterns, of their rival hypotheses and of the noise rates."""

    # The label model is misspecified, so all given labels together count as at most this many rows.
    effective_rows: float = 2000.0

    # A pattern's log prior is minus its description length: the sum of these terms.
    change_log_prior: float = -2.0  # for the kind of change
    digit_log_prior: float = -2.3  # per digit of a constant
    condition_log_prior: float = -1.5  # per condition, in addition to the choice of its column
    edge_log_prior: float = -3.5  # per edge of a range
    coefficient_log_prior: float = -1.5  # per coefficient of a smooth boundary
    error_fraction_log_prior: float = -9.0  # times the fraction of labels that the pattern makes wrong
    # The fractions of a region that a change may affect, and their prior probabilities.
    affected_fractions: tuple[float, ...] = (0.999, 0.9, 0.7, 0.5, 0.3, 0.12, 0.04, 0.01)
    affected_fraction_priors: tuple[float, ...] = (0.72, 0.05, 0.06, 0.06, 0.04, 0.03, 0.02, 0.02)

    # The log odds that a region's difference is benign (its labels are right). The change adds its own term.
    benign_feature_log_odds: float = 4.5  # the region is defined by features
    benign_metadata_log_odds: float = 3.5  # by metadata on how rows were recorded, such as their position
    benign_table_log_odds: float = 4.5  # it is the whole table
    benign_exchangeable_log_odds: float = -4.0  # added for levels of a column that acts like a batch
    benign_round_constant_log_odds: float = -5.0  # added for a change that is seldom benign, such as x100

    # Rules that the user supplies.
    benign_named_region_log_odds: float = -3.0  # added for a region that the user has named
    rule_log_odds: float = 0.0  # that a rule's bug is present
    other_change_log_odds: float = -4.0  # that another change affects its rows, plus that change's prior
    reference_effective_rows: float = 10.0  # caps a region's weight under a label model fitted without it
    refit_effective_rows: float = 20.0  # caps it under a label model fitted with it

    # The log odds that the trusted rows were selected by their true labels.
    label_shift_log_odds: float = -3.0  # outside rows, by class
    errors_only_log_odds: float = -6.0  # verified rows, for being wrong
    errors_only_correct_row_log_odds: float = -15.0  # added to that per verified row that is right

    misspecification_log_odds: float = -4.5  # that the label model fails in the region for another reason
    correction_log_odds: float = -3.5  # that the smooth correction is needed
    # For regression, it applies if this fraction of verified labels are wrong with no exact pattern.
    min_corrected_fraction: float = 0.6

    # Log-normal priors on rates: the median, and the standard deviation of the logarithm.
    noise_rate_median: float = 0.005  # random label noise
    noise_rate_sigma: float = 2.0
    undetectable_rate_median: float = 0.0005  # errors that give a plausible label
    undetectable_rate_sigma: float = 2.0
    trusted_error_rate_median: float = 0.005  # wrong labels among the outside trusted rows
    trusted_error_rate_sigma: float = 1.7
    flat_rate_weight: float = 0.03  # of a log-uniform component, mixed into the first two

    # Benign outliers are right labels that look like noise. Their rate's prior is flat up to a threshold.
    benign_outlier_factor: float = 0.8  # the threshold, as a multiple of the label model's ambiguity
    benign_outlier_bounds: tuple[float, float] = (0.001, 0.05)  # on the threshold
    benign_outlier_sigma: float = 0.55  # of the log rate above the threshold

    def compute_tempering(self, sample: TrainingSample) -> float:
        """Return the exponent `effective_rows / (effective_rows + rows)` of the given labels' likelihood."""
        return float(self.effective_rows / (self.effective_rows + float(sample.weight.sum())))


PRIORS = Priors()
