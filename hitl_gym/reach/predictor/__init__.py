"""The calibrated predictor.

1. **Baseline.** The plant is rolled out with the human's last input held, and with the machine's
   inputs. The person's answer to the machine is added. It is estimated from the part of the logged
   machine's input that nothing else explains. For a simulator without equations, a least-squares
   linear plant stands in.
2. **Regression.** Least squares predicts the rest at each step, from the time, the state, the
   context, and block means of the person's and the machine's past inputs.
3. **Mixture.** A network of two 64-unit layers shapes five Gaussians for the regression's error.
   One of them stays on the baseline, for hands that rest and sticks at a stop. Training goes on
   while held-out groups improve, so small logs get about the regression's own ellipsoids.
4. **Sets.** A set is where the mixture's density is above a level. The level falls as the 0.6th
   power of the mixture's size: a power of 0 gives the least mean volume, and 1 the evenest
   coverage. On a linear plant the set is cut by the worst-case set, widened by the logs' residuals.
   On a nonlinear plant only `state_limits` cut it.
5. **Calibration.** Four more models each leave out a quarter of the groups. Their errors on those
   groups give the thresholds, which are loosened until they also hold from fold to fold.
6. **Risk.** Each step's chance of being outside comes from the mixture, with its tails fitted to
   the held-out errors. The far tail is set to the top of that count's 95% interval. A copula that
   is fitted to the same errors joins the steps.
7. **Widening.** A machine or residuals unlike the logs' add a covariance to every Gaussian. It
   comes from the plant's linearised response.
"""
