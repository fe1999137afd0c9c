- does: supervised-step
  names: [TargetEncoder, LeaveOneOutEncoder, CatBoostEncoder, WOEEncoder, JamesSteinEncoder, MEstimateEncoder,
    CountTargetEncoder, GLMMEncoder, QuantileEncoder, SummaryEncoder, PolynomialWrapper, NestedCVWrapper]
- does: preprocessing
  names: [CountEncoder]
- does: row-wise
  names: [HashingEncoder]
- does: row-wise
  names: [OrdinalEncoder]
  when: {mapping: [given]}
- does: vocabulary
  names: ["*Encoder"]
