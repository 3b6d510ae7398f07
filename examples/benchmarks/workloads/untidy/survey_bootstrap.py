# Psychology: a bootstrap interval and a permutation test for reaction times in two groups.
# %%
import numpy as np
import matplotlib.pyplot as plt
np.random.seed(123)
control = list(np.random.lognormal(6.0, 0.25, 38).round())
caffeine = list(np.random.lognormal(5.9, 0.25, 41).round())

def mean(values):
    return sum(values)/len(values)

def variance(values):
    m = mean(values)
    return sum([(v - m)**2 for v in values])/(len(values) - 1)

def cohens_d(g1, g2):
    n1, n2 = len(g1), len(g2)
    pooled = np.sqrt(((n1-1)*variance(g1) + (n2-1)*variance(g2))/(n1 + n2 - 2))
    return (mean(g1) - mean(g2))/pooled
# %% dispatch
observed = cohens_d(control, caffeine)
n_resamples = 5000
boot = []
for i in range(n_resamples):
    s1 = np.random.choice(control, size=len(control), replace=True)
    s2 = np.random.choice(caffeine, size=len(caffeine), replace=True)
    boot.append(cohens_d(s1, s2))

everyone = np.array(control + caffeine)
count = 0
for i in range(n_resamples):
    np.random.shuffle(everyone)
    if abs(cohens_d(everyone[:len(control)], everyone[len(control):])) >= abs(observed):
        count = count + 1
print("d =", round(observed, 2), "CI", np.percentile(boot, [2.5, 97.5]), "p =", count/n_resamples)
# %%
plt.hist(boot, bins=30)
plt.close()
