"""What DDPG-EI is compared with: random, fixed, and stable-baselines3's DDPG and A2C."""

import importlib.util
import math
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from semlink.scheduler.channels import Array, from_db
from semlink.scheduler.environment import CellEnv, share_out
from semlink.scheduler.errors import ScheduleError
from semlink.scheduler.system import Decision, System

Scheduler = Callable[[Array], Decision]
"""From reported gains `[scenarios, users]`."""
LEARNERS = ("ddpg", "a2c")

_TUNING_USERS = 10_000


def random_scheduler(system: System, random: np.random.Generator) -> Scheduler:
    """Serves all that it can, with a uniform power, share and row."""

    def decide(reports: Array) -> Decision:
        most = system.layout.uses[1] / system.unit if system.layout.uses else 1
        power, weights = 1 - random.random((2, *reports.shape))
        served, resource = share_out(system, np.ones(reports.shape, bool), most * weights)
        row = random.integers(len(system.layout.payloads), size=reports.shape)
        return Decision(served, power * system.max_power_w, resource, row)

    return decide


def fixed_scheduler(system: System, random: np.random.Generator) -> Scheduler:
    """One power and one rate for all, in equal shares: the best on scenarios of its own.

    A user whose report shows that it would miss stays silent.
    """

    def fixed(power_db: float, uses: float, row: int) -> Scheduler:
        def decide(reports: Array) -> Decision:
            ones = np.ones(reports.shape)
            served, resource = share_out(system, ones > 0, ones * uses / system.unit)
            power_w = ones * system.max_power_w * from_db(power_db)
            decision = Decision(served, power_w, resource, np.full(reports.shape, row))
            return decision._replace(served=served & ~system.outcome(reports, decision).violated)

        return decide

    gains, _ = system.scenarios(math.ceil(_TUNING_USERS / system.settings.users), random)
    rates = np.unique(np.geomspace(*(system.layout.uses or (1, 1)), 16).round())
    grid = product(range(-30, 1), rates, range(len(system.layout.payloads)))
    return min(
        (fixed(*point) for point in grid),
        key=lambda decide: float(system.outcome(gains, decide(gains)).energy_j.sum()),
    )


def require_learners() -> None:
    if not importlib.util.find_spec("stable_baselines3"):
        raise ScheduleError("DDPG and A2C need the baselines extra: pip install stable-baselines3")


def learned_scheduler(
    name: str,
    system: System,
    steps: int,
    seed: int = 0,
    watch: Callable[[int, Scheduler], None] = lambda steps, scheduler: None,
    **changes: Any,
) -> Scheduler:
    """Trains for this system's number of users alone. `changes` go to the algorithm, or `power` to
    the environment; the defaults were tuned on the default system. `watch` is called 20 times."""
    require_learners()
    from stable_baselines3 import A2C, DDPG
    from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    power = changes.pop("power", "snr")
    env, zeros = CellEnv(system, power=power), np.zeros(4 * system.settings.users)
    copies = DummyVecEnv([lambda: CellEnv(system, 1, power)] * 8)
    scaled = VecNormalize(copies, norm_obs=False, gamma=0)
    options: dict[str, Any] = {"gamma": 0, "seed": seed, "device": "cpu"}
    model: A2C | DDPG
    if name == "ddpg":
        options |= {
            "learning_rate": 3e-3,
            "batch_size": 128,
            "buffer_size": steps,
            "learning_starts": steps // 10,
            "gradient_steps": 2,
            "policy_kwargs": {"net_arch": [128, 128]},
            "action_noise": OrnsteinUhlenbeckActionNoise(
                zeros, zeros + changes.pop("noise", 0.1), dt=1
            ),
        }
        model = DDPG("MlpPolicy", scaled, **options | changes)
    else:
        options |= {"learning_rate": 1e-3, "n_steps": 2, "normalize_advantage": True}
        options["policy_kwargs"] = {"log_std_init": math.log(changes.pop("noise", 0.2))}
        model = A2C("MlpPolicy", scaled, **options | changes)

    def decide(reports: Array) -> Decision:
        return env.decision(reports, model.predict(env.observation(reports), deterministic=True)[0])

    for part in range(1, 21):
        if (left := steps * part // 20 - model.num_timesteps) > 0:
            model.learn(left, reset_num_timesteps=False)
        watch(model.num_timesteps, decide)
    return decide
