"""The curvature of a density that is known only by its gradient.

It is measured by secants along the axes of the last approximation to the posterior. So errors are
small beside what matters, however unequal the scales, and a density with kinks has one too.
"""

import numpy as np

from bgam.arrays import Floats
from bgam.engines.joint.model import JointModel
from bgam.latent.bordered import BlockCholesky, BorderedSystem

# Below this, a negative eigenvalue of the border is blamed on the levels' blocks.
NEGATIVE = -0.3


def coloured(factor: BlockCholesky, normals: Floats) -> Floats:
    """Turn rows of standard normals into draws with the factor's covariance."""
    p, roots = factor.root.shape[1], factor.local_roots
    draws = normals[:, :p] @ factor.root.T
    local = normals[:, p:].reshape(len(normals), *roots.shape[:2])
    draws[:, p:] += np.einsum("gab,sgb->sga", roots, local).reshape(len(normals), -1)
    return draws


def curvature(
    model: JointModel, factor: BlockCholesky, points: Floats, z: Floats, step: float
) -> BorderedSystem | None:
    """Return minus the Hessian, averaged over some points and made positive semi-definite.

    The secants are `step` SDs long. Returns None if they leave the support, however short.
    """
    rng = np.random.default_rng(0)
    found = []
    for i, point in enumerate(points):
        for length in step * (-1) ** i * np.array([1, 1e-2, 1e-4]):
            whitened = _whitened(model, factor, point, z, length, rng)
            if np.isfinite(whitened.border.sum() + whitened.cross.sum() + whitened.local.sum()):
                found.append(whitened)
                break
    if not found:
        return None
    return _unwhitened(_positive(sum(found[1:], found[0]).scaled(1 / len(found))), factor)


def _whitened(
    model: JointModel,
    factor: BlockCholesky,
    point: Floats,
    z: Floats,
    step: float,
    rng: np.random.Generator,
) -> BorderedSystem:
    """Return the curvature at one point, along the factor's axes."""
    root, roots = factor.root, factor.local_roots
    p, (levels, q) = root.shape[1], roots.shape[:2]
    # All levels move at once. Random signs cancel any coupling between them, on average.
    signs = rng.choice([-1.0, 1.0], (levels, 1, q))
    moves = np.zeros((1 + p + q, len(point)))
    moves[1 : 1 + p], moves[1 + p :, p:] = root.T, (roots * signs).reshape(levels * q, q).T
    gradients = model.evaluate(point + step * moves, z)[1]
    changes = (gradients[0] - gradients[1:]) / step
    border = changes[:p] @ root
    own = roots.mT @ changes[:, p:].T.reshape(levels, q, p + q)
    local = own[..., p:] * signs
    return BorderedSystem((border + border.T) / 2, own[..., :p], (local + local.mT) / 2)


def _absolute(matrices: Floats) -> tuple[Floats, float]:
    """Turn negative eigenvalues round, as steps from a saddle need, and return the least too."""
    values, vectors = np.linalg.eigh(matrices)
    turned = (vectors * np.abs(values)[..., None, :]) @ vectors.mT
    return turned, values.min(initial=0.0)


def _positive(system: BorderedSystem) -> BorderedSystem:
    """Mend the levels' blocks, and then the border given them."""
    (levels, q, p), local = system.cross.shape, _absolute(system.local)[0]
    cross = system.cross.reshape(levels * q, p)
    tolerance = NEGATIVE * max(np.abs(system.border).max(initial=0.0), 1.0)
    for ridge in (1e-6, *10.0 ** np.arange(-3, 12)):
        raised = local + ridge * np.eye(q)
        explained = cross.T @ np.linalg.solve(raised, system.cross).reshape(cross.shape)
        rest, least = _absolute(system.border - explained)
        if least > tolerance or np.abs(explained).max(initial=0.0) < -tolerance:
            break
    return BorderedSystem(rest + explained, system.cross, raised)


def _unwhitened(system: BorderedSystem, factor: BlockCholesky) -> BorderedSystem:
    """Return to the coordinates themselves."""
    levels, q, p = system.cross.shape
    border, own = np.linalg.inv(factor.root[:p]), np.linalg.inv(factor.local_roots)
    mixed = -own @ (factor.root[p:] @ border).reshape(levels, q, p)
    cross = system.cross @ border
    pulled = cross + system.local @ mixed
    flat = (levels * q, p)
    total = border.T @ system.border @ border
    total += mixed.reshape(flat).T @ pulled.reshape(flat) + cross.reshape(flat).T @ mixed.reshape(
        flat
    )
    return BorderedSystem((total + total.T) / 2, own.mT @ pulled, own.mT @ system.local @ own)
