- does: model
  names: [OLS, WLS, GLS, GLSAR, GLM, GLMGam, RLM, GEE, NominalGEE, OrdinalGEE, QIF, MixedLM, PHReg, QuantReg, Logit,
    Probit, MNLogit, OrderedModel, Poisson, GeneralizedPoisson, NegativeBinomial, NegativeBinomialP, BetaModel,
    HurdleCountModel, MultivariateLS, BinomialBayesMixedGLM, PoissonBayesMixedGLM, ConditionalLogit, ConditionalMNLogit,
    ConditionalPoisson, TruncatedLFPoisson, TruncatedLFNegativeBinomialP, ZeroInflatedPoisson,
    ZeroInflatedGeneralizedPoisson, ZeroInflatedNegativeBinomialP]
  takes: [y, X]
- does: model
  names: [ols, wls, gls, glsar, glm, glmgam, rlm, mixedlm, phreg, quantreg, logit, probit,
    mnlogit, poisson, negativebinomial, conditional_logit, conditional_mnlogit, conditional_poisson, from_formula]
  takes: [formula, X]
- does: model
  names: [gee, nominal_gee, ordinal_gee]
  takes: [formula, groups, X]
- does: forecaster
  names: [AR, ARMA, ARIMA, SARIMAX, AutoReg, ARDL, UECM, VAR, SVAR, VARMAX, VECM, DynamicFactor, DynamicFactorMQ,
    ETSModel, ExponentialSmoothing, SimpleExpSmoothing, Holt, ThetaModel, STLForecast, UnobservedComponents,
    MarkovAutoregression, MarkovRegression]
- does: metric
  names: [statsmodels.tools.eval_measures.*]
- does: preprocessing
  names: [detrend]
- does: shift
  names: [lagmat, lagmat2ds]
- does: keep
  names: [add_constant, add_trend]
- does: statistic
  names: [variance_inflation_factor]
- does: window
  names: [seasonal_decompose]
  when: {two_sided: ["false"]}
- does: centred-window
  names: [seasonal_decompose, bkfilter]
- does: decomposition
  names: [STL, MSTL, hpfilter, cffilter]
- does: decomposition
  names: [lowess]
  takes: [X, times]
- does: nothing
  names: [statsmodels.graphics.*, statsmodels.tsa.stattools.*, qqplot, qqline, qqplot_2samples, ProbPlot]
