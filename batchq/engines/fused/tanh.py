"""tanh, with the bits that XLA gives. The coefficients are those of XLA, which has them from Eigen."""

from batchq.engines.fused.ir import Builder, Vector

_CONSTANTS = {
    "float32": (
        0.0004,
        7.9988117,
        (-2.7607684e-16, 2.000188e-13, -8.604672e-11, 5.1222973e-08, 1.48572235e-05, 0.00063726195, 0.0048935246),
        (1.1982584e-06, 0.00011853471, 0.0022684347, 0.004893525),
    ),
    "float64": (
        0.0,
        17.714196154005176,
        (
            2.615800786048223e-23,
            7.653486226874932e-19,
            3.130948823138668e-15,
            4.230391814820918e-12,
            2.4618379131293676e-09,
            6.864436768249707e-07,
            9.383908767426888e-05,
            0.005980971172444116,
            0.15184719640284322,
            1.0,
        ),
        (
            6.463747022670968e-21,
            5.782506856739004e-17,
            1.293019623712688e-13,
            1.123643448069622e-10,
            4.492975677839634e-08,
            8.785185266237659e-06,
            0.0008295161192716232,
            0.03437448108450403,
            0.48518052973617604,
            1.0,
        ),
    ),
}
"""Below which tanh x is x, where x is clamped, and the two polynomials in x^2, highest power first."""


def tanh(ir: Builder, x: Vector) -> Vector:
    """XLA's ratio of polynomials. As there, a product and a sum are rounded once where the processor can do that."""
    tiny, clamp_at, numerator, denominator = _CONSTANTS[x.dtype.name]
    clamped = ir.select(ir.compare("olt", x, -clamp_at), -clamp_at, x)
    clamped = ir.select(ir.compare("ogt", clamped, clamp_at), clamp_at, clamped)
    square = ir.op("fmul", clamped, clamped)

    def polynomial(coefficients: tuple[float, ...]) -> Vector:
        total = ir.constant(coefficients[0], x.dtype)
        for coefficient in coefficients[1:]:
            total = ir.call("fmuladd", square, total, coefficient)
        return total

    ratio = ir.op("fdiv", ir.op("fmul", clamped, polynomial(numerator)), polynomial(denominator))
    size = ir.call("fabs", x)
    ratio = ir.select(ir.compare("olt", size, tiny), x, ratio)
    return ir.select(ir.compare("oge", size, 20), ir.call("copysign", ir.constant(1, x.dtype), x), ratio)
