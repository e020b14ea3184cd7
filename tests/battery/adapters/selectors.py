from cleverly import CTMLE
from cleverly.learners import Constant
from tests.battery.adapter import Adapter
from tests.battery.adapters.tmle import ROLES, make_sampler

EXEMPT = {
    "test_singleton_clusters_equal_independent_rows": "a selector rejects id=",
    "test_every_interval_uses_the_cluster_variance": "a selector rejects id=",
    "test_fewer_clusters_than_folds": "a selector rejects id=",
    "test_a_saved_result_round_trips": "it needs id= and a band; test_selector_results.py saves one",
    "test_integer_weights_are_repeated_rows": "selection folds split the repeated rows",
}
ONE_COVARIATE = {
    "test_labels_are_their_indicators_even_when_a_fold_lacks_one": "a covariate's levels enter in one step"
}


def make_adapter(strategy, binary, exempt=(), **fixed_settings):
    def build(learner, arms, **settings):
        learners = dict.fromkeys(("outcome_learner", "treatment_learner", "missingness_learner"), learner)
        return CTMLE(strategy=strategy, selection_folds=2, **learners, **fixed_settings, **settings)

    exempt = EXEMPT | dict(exempt)
    return Adapter(
        f"CTMLE {strategy}", build, make_sampler(binary), ROLES, "ey1", "ate", indicator="delta", exempt=exempt
    )


ADAPTERS = [
    make_adapter("greedy", True, ONE_COVARIATE),
    make_adapter("ordered", False, ONE_COVARIATE, preorder="partial_correlation", patience=1),
    make_adapter("lasso", False, lambdas=[0.1, 0.05, 0.02, 0]),
    make_adapter("learners", True, treatment_candidates=[Constant()]),
]
