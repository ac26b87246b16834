<!-- A planar two-link arm with the dimensions and masses of the Control Suite's reacher. -->
<mujoco model="planar_arm">
  <!-- The only constraint is the wrist's soft limit, which a few solver rounds settle. -->
  <option timestep="0.02" iterations="2" ls_iterations="4">
    <flag contact="disable" warmstart="disable"/>
  </option>
  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.8 0.8 0.8"/>
  </visual>
  <default>
    <geom rgba="0.72 0.58 0.35 1"/>
    <default class="rim">
      <geom type="box" rgba="0.15 0.28 0.42 1"/>
    </default>
  </default>
  <worldbody>
    <camera pos="0 0 0.74"/>
    <light pos="0 0 0.6" diffuse="0.5 0.5 0.5"/>
    <geom type="plane" size="0 0 1" pos="0 0 -0.01" rgba="0.103 0.21 0.313 1"/>
    <geom class="rim" size="0.007 0.29 0.001" pos="0.2895 0 0"/>
    <geom class="rim" size="0.007 0.29 0.001" pos="-0.2895 0 0"/>
    <geom class="rim" size="0.29 0.007 0.001" pos="0 0.2895 0"/>
    <geom class="rim" size="0.29 0.007 0.001" pos="0 -0.2895 0"/>
    <body name="upper_arm">
      <joint name="shoulder" axis="0 0 1" damping="0.01"/>
      <geom name="hub" size="0.0105" pos="0 0 0.01" mass="0" rgba="0.42 0.6 0.7 1"/>
      <geom type="capsule" size="0.01" fromto="0 0 0 0.12 0 0" mass="0.041887902"/>
      <body name="forearm" pos="0.12 0 0">
        <joint name="wrist" axis="0 0 1" damping="0.01" range="-160 160"/>
        <geom type="capsule" size="0.01" fromto="0 0 0 0.1 0 0" mass="0.0356047167"/>
        <geom name="fingertip" size="0.01" pos="0.12 0 0" mass="0.0041887902" rgba="0.7 0.42 0.21 1"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="shoulder" gear="0.05"/>
    <motor joint="wrist" gear="0.05"/>
  </actuator>
</mujoco>
