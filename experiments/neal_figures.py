"""The figures and tables of Neal's lecture, for one run of ours in each of his three worlds."""

import figures
import neal_spread

import batchq as bq

if __name__ == "__main__":
    for name in neal_spread.LECTURE:
        result = neal_spread.run(name, seeds=[1], ties="last")
        print(f"\n{name}: mean reward {result.mean_reward.item():.6f}\n{result.q.squeeze().to_pandas().round(2)}")
        bq.plot.run(bq.replay(result))
        figures.save(f"neal_{name}_run")
        bq.plot.q_table(result)
        figures.save(f"neal_{name}_table")
